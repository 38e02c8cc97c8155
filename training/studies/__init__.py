"""`engine study`: which method, and how many labelled rows?"""
