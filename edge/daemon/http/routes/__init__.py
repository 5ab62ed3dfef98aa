"""The HTTP routes, in a file for each API.

To add a route, write a function under `@routes.get(PATH)` or `@routes.post(PATH)` in its API's file. It gets
the key check and the errors' statuses from ../server.py. A new file is also named in `_TABLES` there.
"""
