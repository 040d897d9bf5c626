from seqrank.cli.main import main

main()
