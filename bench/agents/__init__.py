"""Real agent frameworks and a real model, through the relay and around it."""
