"""A standing instruction is meant for all later turns, such as "never push".

No form sets one apart from other messages, so each language needs its own phrases. The rank also
keeps any brief message for longer.
"""

import re

from budget.spans import LONG_TOKENS, Kind, Span

BRIEF_TOKENS = 64
_MAX_TOKENS = 3 * LONG_TOKENS

# These mark an order only where a clause begins, which "I never went" does not.
_OPENINGS = (
    r"always|never|must|do not|don['’]t(?! (?:know|worry|get|you))|avoid|make sure|remember"
    r"|under no|stop \w+ing|no more|only (?:use|answer|reply|write)"
    r"|(?:answer|reply|respond|write|speak|use)\b[^.\n]{0,40} only",
    r"siempre|nunca|jamás|evita|recuerda|deja de|no (?:[mlt][eoa]s? )?\w{2,}[ae]s",
    r"sempre|jamais|evite|lembre|pare de|não (?:me )?\w{2,}[ae]",
    r"toujours|évite[sz]?|souviens|arrête de|(?:ne |n['’])(?:\w+ ){1,2}(?:jamais|plus|pas)",
    r"immer|nie|niemals|vermeide|merke? dir|denk daran|bitte (?:kein\w*|nicht)",
    r"non \w+re|ricorda|jangan|ingat|hindari|đừng",
    r"всегда|никогда|запомни\w*|избегай\w*",
    r"别|別|以后|以後|请勿|لا ت\w+",
)
_CONNECTIVES = (
    r"please|and|but|also|you|you should|you to|por favor|y|pero|e|mas|et|mais|bitte|und|aber"
    r"|tolong|и|но|пожалуйста"
)
_ANYWHERE = (
    r"from now on|going forward|for the rest of|in (?:all|every) (?:future|your|answer|repl)",
    r"a partir de (?:ahora|agora|hoy|hoje)|ahora en adelante|daqui (?:em|pra|para) ",
    r"de agora em diante|désormais|dorénavant|à partir de maintenant|d['’]ora in (?:poi|avanti)",
    r"ab (?:jetzt|sofort)|von (?:jetzt|nun) an|in zukunft",
    r"mulai sekarang|bundan sonra|từ (?:giờ|nay)",
    r"отныне|впредь|с этого момента|в дальнейшем|\bне \w+(?:й|йте)\b",
    r"必须|必須|不要|不得|不准|禁止|永远|永遠|始终|务必|一律|以后都|从现在|從現在|记住|記住|千万别",
    r"今後|これから|以降は|必ず|絶対に|決して|常に|ないで|やめて|覚えて",
    r"앞으로|이제부터|지금부터|항상|절대|반드시|지 마|기억해",
    r"من الآن|إياك|تذكر|تجنب",
    r"अब से|आगे से| मत |याद रख",
    r"এখন থেকে|মনে রাখ|اب سے|آئندہ",
)
# In these languages the adverb may follow the verb, so in a brief message it counts anywhere.
_ADVERBS = re.compile(
    r"\b(?:siempre|nunca|sempre|jamais|toujours|immer|nie|niemals|mai|всегда|никогда|selalu"
    r"|asla|her zaman|luôn|không bao giờ)\b|いつも|总是|دائم[اًا]|أبد[اًا]|हमेशा|कभी|সব ?সময়|কখন[োও]"
    r"|ہمیشہ|کبھی"
)
_PHRASES = re.compile(
    rf"(?:^|[.!?¡:;,>*\n。，！-]|\b(?:{_CONNECTIVES})\b) *(?:{'|'.join(_OPENINGS)})(?![a-zа-я])"
    rf"|{'|'.join(_ANYWHERE)}"
)


def is_standing(span: Span) -> bool:
    if span.kind in (Kind.SYSTEM, Kind.INSTRUCTIONS):
        return True
    text = span.text.lower() if span.tokens <= _MAX_TOKENS else ""
    return bool(_PHRASES.search(text) or (span.tokens <= BRIEF_TOKENS and _ADVERBS.search(text)))
