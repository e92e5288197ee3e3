"""A standing instruction is meant for all later turns, such as "never push".

No form sets one apart from other short messages, so each language needs its own phrases.
"""

import re

from budget.spans import LONG_TOKENS, Kind, Span

_MAX_TOKENS = 3 * LONG_TOKENS

# These mark an order only where a clause begins, which "I never went" does not.
_OPENINGS = (
    r"always|never|must|do not|don['’]t(?! (?:know|worry|get|you))|avoid|make sure|remember"
    r"|under no|only (?:use|answer|reply|write)",
    r"siempre|nunca|jamás|evita|recuerda|no (?:me )?(?:uses|hagas|sugieras|incluyas|toques)",
    r"sempre|jamais|evite|lembre|não (?:use|faça|sugira|inclua)",
    r"toujours|évite[sz]?|n['’]oublie[sz]? pas|souviens|(?:ne |n['’])\w+(?:-\w+)? (?:jamais|plus)",
    r"immer|nie|niemals|vermeide|merke? dir|denk daran",
    r"non \w+ mai|ricorda|selalu|jangan|ingat|hindari|asla|her zaman|luôn|đừng|không bao giờ",
    r"всегда|никогда|запомни\w*|избегай\w*|не \w+(?:й|йте)",
)
_CONNECTIVES = (
    r"please|and|but|also|you|you should|you to|por favor|y|pero|e|mas|et|mais|bitte|und|aber"
    r"|tolong|и|но|пожалуйста"
)
_ANYWHERE = (
    r"from now on|going forward|for the rest of|in (?:all|every) (?:future|your|answer|repl)",
    r"a partir de (?:ahora|agora|hoy|hoje)|(?:de )?ahora en adelante|daqui (?:em|pra|para) ",
    r"de agora em diante|désormais|dorénavant|à partir de maintenant|d['’]ora in (?:poi|avanti)",
    r"ab (?:jetzt|sofort)|von (?:jetzt|nun) an|in zukunft",
    r"mulai sekarang|bundan sonra|từ (?:giờ|nay)",
    r"отныне|впредь|с этого момента|в дальнейшем",
    r"必须|必須|不要|不得|不准|禁止|永远|永遠|始终|务必|一律|以后都|以后别|从现在|從現在|记住|記住|千万别",
    r"今後|これからは|以降は|必ず|絶対に|決して|常に|ないで|覚えて",
    r"앞으로|이제부터|지금부터|항상|절대|반드시|지 마|기억해",
    r"من الآن|دائم[اًا]|أبد[اًا]|إياك|تذكر|تجنب",
    r"अब से|आगे से|हमेशा|कभी (?:भी )?(?:\S+ ){0,8}(?:मत|न) |याद रख",
    r"এখন থেকে|সবসময়|সব সময়|কখন[োও]|মনে রাখ|اب سے|ہمیشہ|آئندہ|کبھی",
)
_STANDING = re.compile(
    rf"(?:^|[.!?¡:;,>*\n-]|\b(?:{_CONNECTIVES})\b) *(?:{'|'.join(_OPENINGS)})\b"
    rf"|{'|'.join(_ANYWHERE)}"
)


def is_standing(span: Span) -> bool:
    if span.kind in (Kind.SYSTEM, Kind.INSTRUCTIONS):
        return True
    return span.tokens <= _MAX_TOKENS and bool(_STANDING.search(span.text.lower()))
