# Sends requests from eight clients to the gunicorn at ./web.sock, lets it idle, and shuts it down.
until [ -S web.sock ]; do sleep 0.05; done
/usr/bin/python3 web.py
sleep 3
kill "$(cat web.pid)"
