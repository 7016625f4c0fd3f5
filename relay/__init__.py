"""An OpenAI-compatible reverse proxy that never lets a cut stream look whole."""

from relay import compiled

compiled.prefer()
