"""One scope: adapting to it, and its result, explanation, health, suggestions and predictor."""
