from tinycc.cli import main

main()
