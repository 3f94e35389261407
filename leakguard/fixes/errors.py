"""The exception that declines a repair."""


class RepairDeclinedError(Exception):
    """The repair may change the program's behaviour. The message is the reason shown to users."""
