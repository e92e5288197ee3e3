"""Stopwords say nothing of a text's subject. In other languages, frequency alone finds them."""

_PRONOUNS = """i me my mine myself you your yours yourself he him his himself she her hers herself
it its itself we us our ours they them their theirs this that these those"""
_QUESTION_WORDS = "what which who whom whose when where why how"
_VERBS = """am is are was were be been being do does did doing done have has had having can could
will would shall should might must"""
_CONTRACTED = "s t d m ll re ve don doesn didn isn aren wasn weren won wouldn couldn shouldn"
_LINKS = """a an the and or but nor if so as than then because while of to in on at by for from with
about into onto over under up down out off"""
_FILLERS = """not no yes ok okay please thanks thank there here too very just also again any some
all each both such more most other only"""

STOPWORDS = frozenset(
    " ".join((_PRONOUNS, _QUESTION_WORDS, _VERBS, _CONTRACTED, _LINKS, _FILLERS)).split()
)
STOP_CHARACTERS = frozenset("的了吗呢吧啊是我你您他她它们这那哪么请谢")
"""A pair of Chinese characters that holds one of these is rarely a word of its own."""
