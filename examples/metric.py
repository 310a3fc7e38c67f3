"""Two metrics of your own. From the repository's root:

    longloom score stories.txt --metrics lr-2,examples.metric:sentence_length,examples.metric:PromptCopying

Or copy this file into your working folder, and write metric:sentence_length.
"""

import re

import longloom


def sentence_length(sample: longloom.Sample) -> float | None:
    """The simplest metric is a function, and its score is the mean over the texts."""
    sentences = [part for part in re.split(r"[.!?]+", sample.text) if part.strip()]
    if not sentences:
        return None  # This text is left out.
    return len(sample.text.split()) / len(sentences)


class PromptCopying(longloom.Metric):
    """The share of all the words written that stand in their prompt. So a long text weighs more."""

    name = "prompt-copying"
    lower_is_better = True

    def statistics(self, sample: longloom.Sample) -> list[int] | None:
        in_prompt = set(re.findall(r"\w+", sample.prompt.lower()))
        words = re.findall(r"\w+", sample.text.lower())
        if not in_prompt or not words:
            return None
        return [sum(word in in_prompt for word in words), len(words)]

    def score(self, totals: list[float], texts: int) -> float:
        copied, written = totals
        return copied / written


if __name__ == "__main__":
    prompts = ["Ann had a cat.", "The bus was late.", "Bo baked a cake."]
    texts = ["The cat ran off. Ann found it.", "So we walked. It rained all the way.", "Bo ate the cake."]
    print(longloom.score(texts, prompts=prompts, metrics=["d-2", sentence_length, PromptCopying]))
