"""What one request may ask of the server, and how much may wait. docs/serving.md lists them."""

MOST_BYTES = 1 << 20
"""In a request's body, and in its address and headers."""
MOST_K = 1000
MOST_K_EXPLAINED = 100
MOST_LISTS = 1000
MOST_HISTORY = 10_000
MOST_ANSWERED = 100_000
"""The items in one answer."""

MOST_LIGHT_WAITING = 1024
MOST_HEAVY_WAITING = 256
NEVER_REFUSED = 16
"""So many requests of one kind at a time all get their turn, however long that takes."""
QUEUE_SECONDS = 10.0
"""How long a request beyond those may wait for its turn."""
RETRY_AFTER_SECONDS = 5

LARGE_BODY_BYTES = 1 << 16
MOST_LARGE_BODIES_PARSED = 2
MOST_LARGE_BODIES = 64

CLIENT_SECONDS = 10.0
"""How long a client may keep the server waiting without moving `LEAST_CLIENT_BYTES`."""
LEAST_CLIENT_BYTES = 1 << 15
STOP_SECONDS = 5.0
"""How long the requests in progress get once the server is told to stop."""
