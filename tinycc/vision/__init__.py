"""Pictures in and boxes out, in Python to the bit as the generated C has them."""
