"""A made-up payment provider, where customers have their wallets. It has just enough OAuth to try the chat with.

It stands for somebody else's service. It checks no password and no client, so copy nothing from it.
"""

import secrets
from typing import Annotated
from urllib.parse import urlencode

from fastapi import FastAPI, Form, Header, HTTPException
from fastapi.responses import HTMLResponse, JSONResponse, RedirectResponse

app = FastAPI()
codes, tokens = {}, {}


@app.get("/authorize", response_class=HTMLResponse)
def ask():
    return """<title>Wallet</title><link rel="icon" href="data:,"><h1>Let the shop pay into your wallet?</h1>
        <form method="post"><label>Your name <input name="name"></label>
        <button name="allows" value="true">Allow</button> <button>Decline</button></form>"""


@app.post("/authorize")
def answer(redirect_uri: str, state: str, name: Annotated[str, Form()] = "", allows: Annotated[bool, Form()] = False):
    codes[code := secrets.token_hex()] = name or "somebody"
    outcome = {"code": code} if allows else {"error": "access_denied"}
    return RedirectResponse(f"{redirect_uri}?{urlencode({**outcome, 'state': state})}", 303)


@app.post("/token")
def exchange(code: Annotated[str, Form()]):
    if code not in codes:
        return JSONResponse({"error": "invalid_grant"}, 400)
    tokens[token := secrets.token_hex()] = codes.pop(code)
    return {"access_token": token, "token_type": "Bearer"}


@app.post("/payments")
def pay(authorization: Annotated[str, Header()]):
    if owner := tokens.get(authorization.removeprefix("Bearer ")):
        return {"to": owner}
    raise HTTPException(401)
