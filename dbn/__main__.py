from dbn.cli import main

main(prog_name="dbn")
