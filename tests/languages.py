"""Stories in German and Chinese, from model-written templates."""

import random

from longloom.data_shards.text.conventions import Conventions
from tests.samples import make_corpus

_PARTS = {
    "de": {
        "opening": "Am {day}. Mai kam {name}.",
        "plain": "{name} {verb} {thing}.",
        "speech": "{name} rief: „{thing}!“",
        "names": "Jörg Lena Jürgen Ida Uwe Käthe Max Eva Otto Rosa",
        "verbs": "sah aß fand mochte holte wusch kaufte suchte trug malte",
        "things": "Äpfel Brot Käse Nüsse Eier Kühe Hüte Steine Blumen Bücher Schuhe Fische",
    },
    "zh": {
        "opening": "{day}号{name}来了。",
        "plain": "{name}{verb}了{thing}。",
        "speech": "{name}说：“{thing}！”",
        "names": "小明 老王 妈妈 爷爷 姐姐 阿花 大伟 李四 弟弟 奶奶",
        "verbs": "看 吃 找 拿 洗 买 卖 画 送 丢",
        "things": "苹果 面包 鸡蛋 帽子 石头 花 书 鞋 鱼 茶 米饭 西瓜",
    },
}


def stories_in(language, count, seed=0):
    """Each has a prompt and four sentences."""
    chance, parts = random.Random(seed), _PARTS[language]

    def sentence(kind):
        name, verb, thing = (chance.choice(parts[key].split()) for key in ("names", "verbs", "things"))
        return parts[kind].format(day=chance.randint(1, 31), name=name, verb=verb, thing=thing)

    kinds = ("plain", "plain", "speech", "plain")
    return [{"prompt": sentence("opening"), "sentences": list(map(sentence, kinds))} for _ in range(count)]


def corpus_in(language, folder):
    splits = [stories_in(language, count, seed) for seed, count in enumerate((12, 4, 4))]
    return make_corpus(folder, *splits, conventions=Conventions(language=language), splits_are_apart=True)
