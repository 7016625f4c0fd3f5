"""How a request reaches the relay, and its answer the client. No rule about answers lives here."""
