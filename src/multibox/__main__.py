from multibox.cli.app import main

main()
