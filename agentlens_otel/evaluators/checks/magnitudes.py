"""The words that multiply a number, as in "1.2 million", "5 lakh" and "3万"."""

import re

_WORDS = {
    2: "hundred 百 백",
    3: "k thousand mil mille mila tausend tsd duizend tys тыс тысяч тысячи ribu 千 천 हज़ार हजार ألف",
    4: "万 萬 만",
    5: "lakh lakhs lac lacs l लाख",
    6: "m mm mn mln mio million millions millionen millón millones milhão milhões milione milioni miljoen"
    " miljoner milyon млн миллион миллиона миллионов juta 百万 百萬 백만"
    " milion miliony milionów milionu triệu مليون",
    7: "crore crores cr करोड़ करोड 千万 千萬 천만",
    8: "億 亿 억",
    9: "b bn billion billions mrd mld milliard milliards milliarde milliarden miliardo miliardi miljard"
    " bilhão bilhões млрд miliar milyar miliard miliardy miliardów مليار",
    10: "百億 百亿 백억",
    11: "千億 千亿 천억",
    12: "t tn trillion billionen billón billones trilhão trilhões 兆 万亿 조",
}
POWERS = {word: power for power, words in _WORDS.items() for word in words.split()} | {"mil millones": 9}

GAP = r"[ \u00a0\u202f]"
_LONGEST_FIRST = sorted(POWERS, key=lambda word: (-len(word), word))
# These are written with no space around them, and a plain number may follow: 3万5000.
UNSPACED = "|".join(word for word in _LONGEST_FIRST if word[0] > "\u3000")
SPELLED = "|".join(word for word in _LONGEST_FIRST if word[0] < "\u3000" and len(word) > 1)
# A single letter counts only straight after the number: "$5m", but not "$5 m". "CR" marks a credit.
MAGNITUDE = rf"(?!{GAP}?CR)(?i:{GAP}?(?:{UNSPACED}|(?:{SPELLED})(?!\w))|[kmbtl](?!\w))"
MENTION = re.compile(rf"(?i)(?<![^\W\d_])(?:{SPELLED}|thousands|'?000s)(?![^\W\d_])|{UNSPACED}")
