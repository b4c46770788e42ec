from jtemb.cli import main

main()
