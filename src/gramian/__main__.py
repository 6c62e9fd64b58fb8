import sys

from gramian._bench.cli import main

if __name__ == "__main__":
    sys.exit(main())
