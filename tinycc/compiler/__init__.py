"""The IR: types, graph, operators, verifier, text form, interpreter and pass manager."""
