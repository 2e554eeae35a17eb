"""The released programs that go into images."""
