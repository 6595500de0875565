from shardrec.cli import main

main()
