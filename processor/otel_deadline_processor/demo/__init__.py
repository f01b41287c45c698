"""`otel-deadline demo`: a real stage, and agents in processes of their own that go wrong in the usual ways.

`agents` is the part to read as an example of the SDK. `processes` starts everything, and `show` watches the stage.
"""
