"""The bodies of the HTTP API.

`schema` has their types and rules. `request`, `features` and `feedback` parse them, and `problems`
words the errors. `pieces` and `validation` keep the cost of a huge body bounded.
"""
