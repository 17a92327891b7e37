"""`python -m nica_lightning`."""

from nica_lightning.cli import main

if __name__ == "__main__":
    main()
