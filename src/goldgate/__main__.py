from goldgate.cli import main

main()
