"""Token estimates in each script, and what may be refused as too large."""

# ruff: noqa: RUF001, E501

import pytest

from tests.providers.builders import OPENAI, model, prompt, user
from tests.ratelimit.metered_workers import workers_and_provider
from tests.ratelimit.skipping_clock import on_a_skipping_clock
from tokenfloor.core.errors import CallFailed
from tokenfloor.core.tokens import least_tokens
from tokenfloor.core.usage import Usage
from tokenfloor.metering.estimates import UsageEstimator
from tokenfloor.planning.sizes.text import size_of
from tokenfloor.providers.wire import build_request

# One complaint in each language, with its tokens by o200k_base.
SAMPLES = {
    "English": (
        40,
        "Hello, I ordered a jacket last week and it still has not arrived. Could you check where the parcel is now? If it is lost, I would like my money back on the same card.",
    ),
    "Russian": (
        50,
        "Здравствуйте, на прошлой неделе я заказала куртку, но она до сих пор не пришла. Не могли бы вы проверить, где сейчас посылка? Если она потерялась, я хочу вернуть деньги на ту же карту.",
    ),
    "Ukrainian": (
        62,
        "Добрий день, минулого тижня я замовила куртку, але вона досі не надійшла. Чи могли б ви перевірити, де зараз посилка? Якщо вона загубилася, я хочу повернути гроші на ту саму картку.",
    ),
    "Greek": (
        68,
        "Γεια σας, παρήγγειλα ένα μπουφάν την περασμένη εβδομάδα και δεν έχει φτάσει ακόμα. Μπορείτε να ελέγξετε πού βρίσκεται τώρα το δέμα; Αν χάθηκε, θέλω τα χρήματά μου πίσω στην ίδια κάρτα.",
    ),
    "Arabic": (
        45,
        "مرحبا، طلبت سترة في الأسبوع الماضي ولم تصل حتى الآن. هل يمكنكم التحقق من مكان الطرد الآن؟ إذا كان مفقودا فأريد استرداد أموالي على البطاقة نفسها.",
    ),
    "Chinese": (
        45,
        "你好，我上周订购了一件夹克，到现在还没有收到。能帮我查一下包裹现在在哪里吗？如果丢失了，我希望把钱退回到原来的银行卡上。",
    ),
    "Japanese": (
        49,
        "こんにちは。先週ジャケットを注文しましたが、まだ届いていません。荷物が今どこにあるか確認していただけますか。紛失している場合は、同じカードに返金してください。",
    ),
    "Korean": (
        50,
        "안녕하세요, 지난주에 재킷을 주문했는데 아직 도착하지 않았습니다. 소포가 지금 어디에 있는지 확인해 주시겠어요? 분실되었다면 같은 카드로 환불받고 싶습니다.",
    ),
}


def size(text, **fields):
    return build_request(OPENAI, model(), prompt(user(text * 20), system="", **fields)).size


@pytest.mark.parametrize("language", SAMPLES)
def test_estimates_are_near_a_real_tokenizers_count(language):
    tokens, text = SAMPLES[language]
    assert size_of(text).tokens == pytest.approx(tokens, rel=0.25)
    assert least_tokens(text.encode()) <= tokens

    estimator = UsageEstimator()
    assert estimator.likely(size(text), None).input_tokens > 20 * tokens
    estimator.learn(size(SAMPLES["English"][1]), None, Usage(input_tokens=20 * SAMPLES["English"][0]))
    assert estimator.input_tokens(size(text), None) == pytest.approx(20 * tokens, rel=0.25)


def test_padding_is_not_counted_as_tokens_for_certain():
    assert [least_tokens(b"a" + b" " * spaces + b"b") for spaces in (1, 2, 3, 1000, 1001)] == [1, 0, 1, 0, 1]


def test_a_reply_under_a_tiny_cap_does_not_lower_the_output_that_is_reserved():
    estimator, usual = UsageEstimator(), size("Hello. ", max_tokens=1000)
    before = estimator.likely(usual, None).output_tokens
    estimator.learn(size("Hello. ", max_tokens=16), None, Usage(input_tokens=40, output_tokens=2))
    assert estimator.likely(usual, None).output_tokens == before


@on_a_skipping_clock
async def test_a_call_that_may_fit_is_left_to_the_provider_and_one_that_cannot_is_not_sent(redis_url):
    async with workers_and_provider(redis_url, tokens_per_minute=3_000) as rig:
        await rig.ask()
        with pytest.raises(CallFailed, match="Request too large"):
            await rig.ask(words="-" * 40_000)  # a real tokenizer makes about 600 tokens of this
        with pytest.raises(CallFailed, match=r"needs at least 4,0.. tokens"):
            await rig.ask(words="word " * 4_000)
    assert len(rig.books.calls) == 2
