"""CPU, memory and delay."""
