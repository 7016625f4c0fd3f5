"""The rules, each written once for every dialect and transport. No I/O, no clock, no logging."""
