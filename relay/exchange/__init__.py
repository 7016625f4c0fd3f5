"""The one driver: attempts, clocks and cancellation, whatever carries the bytes."""
