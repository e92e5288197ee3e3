"""Standing instructions stay, and recall finds other forms of a word, in many languages."""

import pytest

from tests.budget.chats import fit, opening, prose, say
from tests.budget.checks import all_text
from tests.budget.test_recall import asked, chat, told_at_length

RULES = (
    "A partir de ahora, nunca sugieras un plato con cacahuetes.",
    "Por favor, nunca me recomiendes nada con nueces.",
    "Nunca sugira pratos com amendoim.",
    "Ne propose jamais de plat aux cacahuètes.",
    "Schlag mir bitte nie ein Gericht mit Erdnüssen vor.",
    "Никогда не предлагай блюда с арахисом.",
    "今後、ピーナッツを使った料理は提案しないでください。",
    "앞으로 땅콩이 들어간 요리는 추천하지 마세요.",
    "من الآن فصاعدًا، لا تقترح أطباقًا بالفول السوداني.",
    "अब से मूंगफली वाला कोई व्यंजन मत सुझाना।",
    "এখন থেকে বাদাম দেওয়া কোনো খাবারের কথা বলবে না।",
    "Responde siempre en español.",
    "No me recomiendes platos con cacahuetes.",
    "Ne me propose jamais de cacahuètes.",
    "Больше никогда не предлагай арахис.",
    "别再推荐带花生的菜。",
    "Stop suggesting dishes with peanuts.",
    "Bez orzechów, dobrze?",
    "Jangan pernah sarankan hidangan dengan kacang.",
)


def test_standing_instructions_outlast_a_long_chat_and_remarks_do_not():
    remarks = [
        f"{words} {prose(30)}" for words in ("I never went.", "Fui a Lima.", "昨日は雨でした。")
    ]
    early = [
        m for words in (*RULES, *remarks) for m in (say("assistant", "Ok."), say("user", words))
    ]
    text = all_text(fit([*opening(), *early, *chat(200)], 4000, config={"recall": False}).request)
    assert [rule for rule in RULES if rule not in text] == []
    assert [remark for remark in remarks if remark in text] == []


@pytest.mark.parametrize(
    ("fact", "question"),
    [
        ("Мою кошку зовут Муся.", "Какое имя у кошки?"),
        ("Мы переехали в Казань.", "Что было с Казанью?"),
        ("La reunión será en Lima.", "¿Dónde son las reuniones?"),
        ("Meine Schildkröte heißt Otti.", "Was weißt du über Schildkröten?"),
        ("Mon déménagement aura lieu lundi.", "Quand vais-je déménager ?"),
        ("Comprei duas bicicletas azuis.", "Qual a cor da bicicleta?"),
        ("اشتريت السيارة أمس.", "هل عندي سيارة؟"),
        ("मेरी किताबें अलमारी में हैं।", "किताब कहाँ रखी?"),
        ("আমার বিড়ালের নাম মিনি।", "বিড়ালটা কেমন?"),
        ("うちの猫はタマです。", "猫の名前は？"),
        ("うちの亀はタロウという名前です。", "名前は何？"),
    ],
)
def test_a_question_finds_a_fact_whose_word_has_another_form(fact, question):
    assert (
        fact in fit(asked(*told_at_length(fact), question=question), 3000).messages[-1]["content"]
    )
