"""Tiny random translators, each with its family's own tokenizer class and folder layout."""

import io
import json
from functools import cache

import sentencepiece
import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers, trainers
from transformers.models.mbart.tokenization_mbart import FAIRSEQ_LANGUAGE_CODES as MBART_CODES

from tests.chat_models import make_chat_model

ENGLISH = ["The cat sleeps.", "A dog runs, and two men talk.", "It is old.", "We sang quite a bit!"]
GERMAN = [
    "Die Katze schläft.",
    "Ein Hund rennt, und zwei Männer reden.",
    "Er ist alt.",
    "Sie ist alt. Es geht!",
]
_LETTERS = "abcdefghijklmnopqrstuvwxyz ABCDEFGHIJKLMNOPQRSTUVWXYZ 0123456789 _:/>?"
FAMILIES = ("t5", "marian", "marian-multi", "marian-apart", "mbart", "mbart-50", "m2m-100", "nllb", "chat")
CODES = {
    **dict.fromkeys(("mbart", "mbart-50"), ("en_XX", "de_DE")),
    **{"m2m-100": ("en", "de"), "nllb": ("eng_Latn", "deu_Latn")},
}
POSITIONS = 256
_BART = {
    "init_std": 0.15,
    **{"d_model": 32, "scale_embedding": True, "max_position_embeddings": POSITIONS, "dropout": 0.0},
    **{"encoder_layers": 1, "encoder_attention_heads": 2, "encoder_ffn_dim": 64, "encoder_layerdrop": 0.0},
    **{"decoder_layers": 2, "decoder_attention_heads": 2, "decoder_ffn_dim": 64, "decoder_layerdrop": 0.0},
}


@cache
def _pieces(*texts):
    """A SentencePiece model that has every word of the texts, and single letters."""
    stored = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter([*texts * 20, _LETTERS]),
        model_writer=stored,
        vocab_size=150,
        hard_vocab_limit=False,
        character_coverage=1.0,
        num_threads=1,
        minloglevel=2,
    )
    model = sentencepiece.SentencePieceProcessor(model_proto=stored.getvalue())
    return stored.getvalue(), [(model.id_to_piece(i), model.get_score(i)) for i in range(3, len(model))]


def _table(file, *pieces):
    file.write_text(json.dumps({piece: i for i, piece in enumerate(dict.fromkeys(pieces))}))
    return str(file)


def _marian(folder, kind):
    sides = [_pieces(*ENGLISH), _pieces(*GERMAN)]
    files = [folder / "source.spm", folder / "target.spm"]
    for file, (model, _) in zip(files, sides, strict=True):
        file.write_bytes(model)
    english, german = ([piece for piece, _ in scored] for _, scored in sides)
    marks = [">>deu<<", ">>nld<<", ">>cmn_Hans<<", ">>cmn_Hant<<"] if kind == "marian-multi" else []
    settings = {"source_lang": "en", "target_lang": "mul" if marks else "de"}
    if kind == "marian-apart":
        target = _table(folder / "target_vocab.json", "</s>", "<unk>", "<pad>", *german)
        settings |= {"separate_vocabs": True, "target_vocab_file": target}
        table = _table(folder / "vocab.json", "</s>", "<unk>", "<pad>", *english)
        shape = {"share_encoder_decoder_embeddings": False, "decoder_vocab_size": len(german) + 3}
    else:
        table, shape = _table(folder / "vocab.json", "</s>", "<unk>", *marks, *english, *german, "<pad>"), {}
    tokenizer = transformers.MarianTokenizer(*map(str, files), table, **settings)
    ids = {"decoder_start_token_id": tokenizer.pad_token_id, "forced_eos_token_id": None}
    return tokenizer, "marian", _BART | shape | ids


def _nllb():
    trained = Tokenizer(models.BPE(unk_token="<unk>"))
    trained.pre_tokenizer = pre_tokenizers.Metaspace()
    trainer = trainers.BpeTrainer(special_tokens=["<s>", "<pad>", "</s>", "<unk>"], show_progress=False)
    trained.train_from_iterator([*ENGLISH, *GERMAN, " ".join(_LETTERS)], trainer)
    model = json.loads(trained.to_str())["model"]
    return transformers.NllbTokenizer(vocab=model["vocab"], merges=[tuple(pair) for pair in model["merges"]])


def _tokenizer(kind, folder):
    """With its model's type and settings."""
    model, scored = _pieces(*ENGLISH, *GERMAN)
    fairseq = [(token, 0.0) for token in ("<s>", "<pad>", "</s>", "<unk>")]
    if kind == "t5":
        extra = [(f"<extra_id_{number}>", 0.0) for number in (1, 0)]
        vocabulary = [("<pad>", 0.0), ("</s>", 0.0), ("<unk>", 0.0), *scored, *extra]
        shape = {"d_model": 32, "d_kv": 16, "d_ff": 64, "num_layers": 2, "num_heads": 2, "dropout_rate": 0.0}
        tasks = {"translation_en_to_de": {"prefix": "translate English to German: "}}
        settings = shape | {"decoder_start_token_id": 0, "task_specific_params": tasks}
        return transformers.T5Tokenizer(vocab=vocabulary, extra_ids=2), "t5", settings
    if kind.startswith("marian"):
        return _marian(folder, kind)
    if kind == "mbart":
        codes = [(code, 0.0) for code in (*MBART_CODES, "<mask>")]
        tokenizer = transformers.MBartTokenizer(vocab=[*fairseq, *scored, *codes])
        return tokenizer, "mbart", _BART | {"forced_eos_token_id": None}
    starts = _BART | {"decoder_start_token_id": 2, "forced_eos_token_id": None}
    if kind == "mbart-50":
        return transformers.MBart50Tokenizer(vocab=[*fairseq[:3], *scored]), "mbart", starts
    if kind == "nllb":
        return _nllb(), "m2m_100", starts
    (folder / "sentencepiece.bpe.model").write_bytes(model)
    table = _table(folder / "vocab.json", *(piece for piece, _ in (*fairseq, *scored)))
    return transformers.M2M100Tokenizer(table, str(folder / "sentencepiece.bpe.model")), "m2m_100", starts


def make_translator(kind, folder):
    folder.mkdir(parents=True, exist_ok=True)
    if kind == "chat":
        return make_chat_model("chatml", folder)
    tokenizer, model_type, settings = _tokenizer(kind, folder)
    rows = max([*tokenizer.get_vocab().values(), *getattr(tokenizer, "lang_code_to_id", {}).values()]) + 1
    spare = 0 if model_type == "marian" else 3
    ids = {"eos_token_id": tokenizer.eos_token_id, "pad_token_id": tokenizer.pad_token_id}
    config = transformers.AutoConfig.for_model(model_type, vocab_size=rows + spare, **ids, **settings)
    torch.manual_seed(0)
    transformers.AutoModelForSeq2SeqLM.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


class Stock:
    """A model as the documentation of `transformers` uses it, from English to German."""

    def __init__(self, kind, folder, is_told_languages=True):
        self.is_chat = kind == "chat"
        source, target = CODES.get(kind, (None, None))
        languages = {"src_lang": source, "tgt_lang": target} if source and is_told_languages else {}
        self.tokenizer = tokenizer = transformers.AutoTokenizer.from_pretrained(folder, **languages)
        auto = transformers.AutoModelForCausalLM if self.is_chat else transformers.AutoModelForSeq2SeqLM
        self.model = auto.from_pretrained(folder).eval()
        self.prompt = {"t5": "translate English to German: ", "marian-multi": ">>deu<< "}.get(kind, "")
        self.end = tokenizer.convert_tokens_to_ids("<|im_end|>") if self.is_chat else tokenizer.eos_token_id
        self.settings = {"eos_token_id": self.end} if is_told_languages else {}
        self.opening = [] if self.is_chat else [self.model.generation_config.decoder_start_token_id]
        if target:
            code = (
                tokenizer.get_lang_id(target)
                if kind == "m2m-100"
                else tokenizer.convert_tokens_to_ids(target)
            )
            self.opening = [code] if kind == "mbart" else [*self.opening, code]
            if is_told_languages:
                self.settings["decoder_start_token_id" if kind == "mbart" else "forced_bos_token_id"] = code

    def source(self, text):
        if not self.is_chat:
            return self.tokenizer(self.prompt + text).input_ids
        request = f"Translate from English into German. Reply with the translation only.\n\n{text}"
        messages = [{"role": "user", "content": request}]
        return self.tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]

    def target(self, text):
        return self.tokenizer(text_target=text, add_special_tokens=False).input_ids if text else []

    def log_probabilities(self, source, target):
        """Of each token of the target, and of the end."""
        given, labels = self.source(source), [*self.target(target), self.end]
        if self.is_chat:
            logits = self.model(torch.tensor([given + labels[:-1]])).logits
        else:
            inputs = torch.tensor([self.opening + labels[:-1]])
            logits = self.model(torch.tensor([given]), decoder_input_ids=inputs).logits
        return logits[0, -len(labels) :].log_softmax(-1)[range(len(labels)), labels]

    def translate(self, source, earlier="", **options):
        """`earlier` is the translation of the source's first sentences."""
        given, forced, settings = self.source(source), self.target(earlier), dict(self.settings)
        if self.is_chat:
            given, skipped = given + forced, len(given + forced)
        else:
            skipped = len(self.opening + forced)
            if forced:
                settings["decoder_input_ids"] = torch.tensor([self.opening + forced])
                settings.pop("forced_bos_token_id", None)
        tokens = self.model.generate(torch.tensor([given]), max_new_tokens=100, **settings | options)
        return self.tokenizer.decode(tokens[0, skipped:], skip_special_tokens=True).strip()


def taught_translator(kind, folder):
    """Taught by `transformers` alone, until it ends its sentences but still has choices to make."""
    stock = Stock(kind, make_translator(kind, folder))
    pairs = [
        (ENGLISH[0], GERMAN[0]),
        (ENGLISH[2], GERMAN[2]),
        (f"{ENGLISH[0]} {ENGLISH[2]}", f"{GERMAN[0]} Sie."),
    ]
    optimizer = torch.optim.Adam(
        stock.model.parameters(), 0.01 if kind in ("t5", "chat") else 0.004, fused=True
    )
    for _ in range(200):
        found = [stock.log_probabilities(*pair) for pair in pairs]
        if torch.cat(found).min() > -0.5:
            break
        optimizer.zero_grad()
        (-torch.cat(found).mean()).backward()
        optimizer.step()
    stock.model.save_pretrained(folder)
    return folder
