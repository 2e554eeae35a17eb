from lbforge.cli.main import main

main()
