from tokenfloor.cli import main

main()
