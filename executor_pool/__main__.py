"""Where the `executor-pool` command begins."""

import gc


def main() -> None:
    gc.set_threshold(50_000)  # imports make many objects and little garbage, and collecting would slow each start
    from . import cli

    gc.freeze()
    cli.main()


if __name__ == "__main__":
    main()
