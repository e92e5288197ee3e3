"""A chat UI, set up as the manual says, holds a conversation far longer than the window."""

import json

from tests.real.clients.recipes import recipe, run
from tests.real.clients.scripted import ScriptedModel

WINDOW = 4096
OPENING = "Answer in French."
FACT = "My cousin Odalys keeps the spare key under the blue flowerpot."
ANSWER = "Voilà une très bonne question, et la réponse dépend du temps. " * 3
# Gradio keeps the history of a session, and sends all of it with each message.
USER = """
import json, time
from gradio_client import Client

while True:
    try:
        page = Client("http://127.0.0.1:7860", verbose=False)
        break
    except Exception:
        time.sleep(0.5)
for text in json.load(open("messages.json")):
    print(page.predict(text, api_name="/reply"))
"""


def small_talk(day):
    return " ".join(
        f"On day {day} it rained at {hour} o'clock, so we stayed in." for hour in range(18)
    )


async def test_a_long_chat_goes_on_and_an_early_fact_comes_back(rig, tmp_path):
    model = ScriptedModel(await rig.tokenizer(), WINDOW, answer=ANSWER)
    messages = [OPENING, f"{small_talk(0)} {FACT} {small_talk(1)}", *map(small_talk, range(2, 20))]
    messages += ["Thanks.", "Where does Odalys keep the spare key?"]
    files, script = recipe("A chat UI")
    files |= {"user.py": USER, "messages.json": json.dumps(messages)}
    script = f"{script.strip()} &\npython user.py"
    url = await model.behind_gateway(rig)
    status, output = await run("Gradio", files, script, url, tmp_path / "project")
    assert status == 0, output[-4000:]
    assert output.count(ANSWER.strip()) == len(messages)
    print(f"Gradio: {model}")
    *_, before, last = model.prompts
    assert OPENING in last.text
    assert FACT not in before.text
    assert FACT in last.text
    assert model.steps >= 3
