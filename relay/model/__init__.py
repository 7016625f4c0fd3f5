"""One neutral form of a request and of an answer, which every dialect is read into and written from."""
