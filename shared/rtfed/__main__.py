"""`python -m rtfed` is the `rtfed` command."""

from rtfed.cli import main

if __name__ == "__main__":
    main()
