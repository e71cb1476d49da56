"""The simulator as a service: it plays the ad server against a running ranker."""
