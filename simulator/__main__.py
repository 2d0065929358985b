from nextopen.cli import main

main()
