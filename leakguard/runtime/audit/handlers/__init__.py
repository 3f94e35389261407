"""One handler for each kind of operation, which computes the shadow value of its result.

The *real* rows are those that the script sees, and the *shadow* rows are the held-out ones. A
*frozen* value has no shadow value: the real value is used for the held-out rows too.

A handler takes a `TrackedOperation` and returns whether it handled it. If it raises, the result is
untracked, and any score that depends on it is refused. `dispatch` maps operations to handlers.

Imports `shadow` and `messages` from `audit`, and `runtime.data`, `runtime.base` and `catalog`.
"""
