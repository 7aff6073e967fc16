"""Loaded into a server: fails or crashes the Nth file-system call of a request.

A request whose id is "fail N" or "crash N" is hit. If it makes fewer calls, the id of its
reply becomes "unhit".
"""

import errno
import os
import pathlib

import postit

CHANGES = ["open", "write", "fsync", "replace", "unlink", "mkdir", "chmod", "chown", "utime"]
LOOKS = ["read", "close", "lstat", "stat", "fstat", "listdir", "lseek"]
plan = {"mode": "", "left": -1}


def faulty(name, real):
    def call(*args, **keywords):
        only_looks = name in LOOKS or (name == "open" and not args[1] & os.O_CREAT)
        if plan["mode"] == "crash" and only_looks:  # the same as a crash at the next change
            return real(*args, **keywords)
        plan["left"] -= 1
        if plan["left"] != 0:
            return real(*args, **keywords)
        if name == "write":
            real(args[0], args[1][: len(args[1]) // 2])
        if plan["mode"] == "crash":
            os._exit(9)
        if name == "close":
            real(*args)
        raise OSError(errno.ENOSPC, "No space left on device")

    return call


def answer(self, message, headers=None, real=postit.Protocol._answer_one):
    if isinstance(message["id"], str):
        mode, count = message["id"].split()
        plan.update(mode=mode, left=int(count))
    status, reply = real(self, message, headers)
    if plan["left"] > 0:
        reply["id"] = "unhit"
    plan["left"] = -1
    return status, reply


postit.Protocol._answer_one = answer
for name in filter(vars(os).__contains__, CHANGES + LOOKS):
    setattr(os, name, faulty(name, getattr(os, name)))
    if hasattr(getattr(pathlib, "_normal_accessor", None), name):  # Python 3.9 binds them early
        setattr(pathlib._normal_accessor, name, getattr(os, name))
postit.rename_with = faulty("rename", postit.rename_with)  # which does not go through `os`
