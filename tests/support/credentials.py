"""Made-up credentials. Those with a vendor's prefix are assembled, so that no scanner trips."""

VALUE = "q7Zk2Vx9Rm4Tb8Wn3Jc6Hd5Lf1Gs0PyXwK4u"  # of no known shape
GITHUB_TOKEN = "gh" + f"p_{VALUE}"
KEY_HEADER = "-----BEGIN " + "PRIVATE KEY-----"
KEY_LINES = ["Tq8Lw3Zr6Nv1Xk9Bm4Dj7Fh2Cs5Gp0Yt" * 2, "Hb2Mz7Qd4Wx9Kc1Rv6Jn3Lt8Pf5Sg0Ey" * 2]
PRIVATE_KEY = "\n".join([KEY_HEADER, *KEY_LINES, KEY_HEADER.replace("BEGIN", "END")])


def pieces_in(text, secret=VALUE):
    """The runs of eight characters of a secret that a text shows, in either case."""
    runs = (secret[at : at + 8].lower() for at in range(len(secret) - 7))
    return list(filter(text.lower().__contains__, runs))
