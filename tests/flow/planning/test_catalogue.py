import random

import pytest

from synchro import Flow
from synchro.flow.graph import activities
from synchro.flow.planning import Catalogue, PlanningError

A, B, C, D, E = (type(name, (), {}) for name in "ABCDE")
FineB = type("FineB", (B,), {})


def declare(catalogue, name, inputs, outputs, **more):
    def function(**given):
        assert all(isinstance(given[f"x{number}"], kind) for number, kind in enumerate(inputs))
        made = tuple(kind() for kind in outputs)
        return made[0] if len(made) == 1 else made

    keys = [f"x{number}" for number in range(len(inputs))]
    scope = {"function": function}
    exec(f"def {name}({', '.join(keys)}): return function(**locals())", scope)
    scope[name].__annotations__ = dict(zip(keys, inputs, strict=True))
    scope[name].__annotations__["return"] = tuple[tuple(outputs)] if outputs else None
    return catalogue.operation(scope[name], **more)


def catalogue_of(**operations):
    catalogue = Catalogue()
    for name, (inputs, outputs, *more) in operations.items():
        declare(catalogue, name, inputs, outputs, **dict(*more))
    return catalogue


def composed(catalogue, wanted, given, **more):
    catalogue.compose(flow := Flow(), wanted, given, **more)
    return activities(flow.net())


def shape(*arguments):
    return {name: set(node.after) for name, node in composed(*arguments).items()}


def test_an_intermediate_result_is_shared_and_branches_are_parallel():
    catalogue = catalogue_of(b=([A], [B]), c=([B], [C]), d=([B], [D]), e=([C, D], [E]), idle=([A], [int]))
    assert shape(catalogue, E, [A()]) == {"b": set(), "c": {"b"}, "d": {"b"}, "e": {"c", "d"}}
    assert shape(catalogue, [C, D], [B()]) == {"c": set(), "d": set()}
    assert catalogue.compose(Flow(), A, [given := A()]) is given


def test_a_subtype_serves_and_a_supertype_does_not():
    assert shape(catalogue_of(fine=([A], [FineB]), c=([B], [C])), C, [A()]) == {"fine": set(), "c": {"fine"}}
    assert shape(catalogue_of(c=([B], [C])), C, [FineB()]) == {"c": set()}
    with pytest.raises(PlanningError, match=r'cannot make C: nothing gives or makes FineB \(for "c"\)'):
        shape(catalogue_of(c=([FineB], [C])), C, [B()])


def test_an_effect_orders_operations_that_share_no_data():
    catalogue = catalogue_of(use=([A], [B], {"requires": "open"}), opener=([], [], {"effects": ["open"]}))
    assert shape(catalogue, B, [A()]) == {"opener": set(), "use": {"opener"}}
    assert shape(catalogue, B, {A: A(), "open": None}) == {"use": set()}
    assert shape(catalogue, "open", []) == {"opener": set()}


def test_concrete_activities_can_give_data_and_effects():
    flow, catalogue = Flow(), catalogue_of(use=([A], [B], {"requires": "open"}))
    given = {A: flow.call(A, name="make"), "open": flow.command("true")}
    flow.call(print, catalogue.compose(flow, B, given))
    found = {name: set(node.after) for name, node in activities(flow.net()).items()}
    assert found == {"make": set(), "true": set(), "use": {"make", "true"}, "print": {"use"}}


def test_the_quickest_chain_is_taken_and_others_that_need_nothing_more_stand_by():
    slow = {"seconds": 50}
    catalogue = catalogue_of(direct=([A], [C], slow), b=([A], [B]), c=([B], [C]), d=([A], [D]), far=([D], [C], slow))
    nodes = composed(catalogue, C, [A()])
    assert list(nodes) == ["b", "c"] and list(nodes["c"].hints["operation"]) == ["c", "direct"]


def test_a_cycle_is_named_unless_the_data_at_hand_breaks_it():
    catalogue = catalogue_of(b=([A], [B]), a=([B], [A]), c=([B], [C]))
    with pytest.raises(PlanningError, match=r'has a cycle\. For B, "b" needs A, for which "a" needs B'):
        shape(catalogue, C, [])
    assert list(shape(catalogue, C, [A()])) == ["b", "c"]


class AtOnce:
    """A flow that calls every implementation of each activity as it is added, and keeps one of the results."""

    def __init__(self, chance):
        self.chance, self.rivals = chance, 0

    def call(self, _, *arguments, hints, after):
        results = [each.invocation(*arguments) for each in hints["operation"].values()]
        self.rivals += len(results) - 1
        return self.chance.choice(results)


def test_whatever_can_be_made_is_made_whichever_alternatives_run():
    made = rivals = 0
    for seed in range(150):
        chance, catalogue, kinds = random.Random(seed), Catalogue(), [type(f"K{n}", (), {}) for n in range(9)]
        recipes = [(chance.sample(kinds, chance.randint(1, 2)), chance.sample(kinds, 2)) for _ in range(12)]
        for number, recipe in enumerate(recipes):
            declare(catalogue, f"op{number}", *recipe, seconds=chance.randint(0, 3))
        reached = set(kinds[:2])
        for _ in recipes:
            reached.update(*(outputs for inputs, outputs in recipes if reached.issuperset(inputs)))
        flow, given = AtOnce(chance), [kind() for kind in kinds[:2]]
        if reached.issuperset(kinds[-2:]):
            assert list(map(type, catalogue.compose(flow, kinds[-2:], given))) == kinds[-2:]
            made, rivals = made + 1, rivals + flow.rivals
        else:
            with pytest.raises(PlanningError, match=r"cannot make K[78]"):
                catalogue.compose(flow, kinds[-2:], given)
    assert 30 < made < 140 and rivals > 20


def test_a_long_chain():
    kinds, catalogue = [type(f"K{number}", (), {}) for number in range(1501)], Catalogue()
    for number in range(1500):
        declare(catalogue, f"op{number}", [kinds[number]], [kinds[number + 1]])
    assert len(shape(catalogue, kinds[-1], [kinds[0]()])) == 1500


def test_an_implementation_is_held_to_the_promise_of_its_operation():
    catalogue = Catalogue()

    @catalogue.operation
    def half(whole: int, by: int = 2) -> float:
        return whole // by

    assert half(8) == 4 == catalogue.compose(AtOnce(random), float, [12], settings={"half": {"by": 3}})

    @half.implementation()
    def careless(whole, by):
        pass

    with pytest.raises(TypeError, match=r'"careless" returned NoneType, and its operation promises float'):
        catalogue.compose(AtOnce(random), float, [12])


def scale(x: A, factor=2) -> B: ...
def untyped(x) -> B: ...
def vague(x: list[int]) -> B: ...
def barren(x: A) -> None: ...
def twins(x: A) -> tuple[C, C]: ...
def other(y): ...


@pytest.mark.parametrize(
    ("act", "message"),
    [
        (lambda c, op: c.operation(scale), 'two operations called "scale"'),
        (lambda c, op: c.operation(untyped), 'the input "x" of the operation "untyped" must be annotated'),
        (lambda c, op: c.operation(vague), "must be annotated with a class"),
        (lambda c, op: c.operation(barren), "neither an output nor an effect"),
        (lambda c, op: c.operation(twins, memroy="1 GB"), 'did you mean "memory"'),
        (lambda c, op: c.operation(twins, cores=0), "has cores=0"),
        (lambda c, op: c.operation("scale"), "is not a function"),
        (lambda c, op: op.implementation(other), 'must take the parameters of the operation "scale"'),
        (lambda c, op: op.implementation(together="g"), "belong to the operation"),
        (lambda c, op: c.operation(twins) and c.compose(Flow(), C, [A()]), 'several outputs of "twins"'),
        (lambda c, op: c.compose(Flow(), B, [A(), A()]), r"several given values would do \(A, A\)"),
        (lambda c, op: c.compose(Flow(), B, A()), "give a list of values"),
        (lambda c, op: c.compose(Flow(), B, [A]), "give a value of it"),
        (lambda c, op: c.compose(flow := Flow(), B, [flow.call(A)]), "give a dict"),
        (lambda c, op: c.compose(Flow(), B(), [A()]), "give a class"),
        (lambda c, op: c.compose(Flow(), B, [A()], {"scael": {}}), 'did you mean "scale"'),
        (lambda c, op: c.compose(Flow(), B, [A()], {"scale": {"factr": 1}}), 'no setting "factr"; did you mean'),
        (lambda c, op: c.use(Flow(), op, {"factor": 1}), 'lacks its input "x"'),
        (lambda c, op: c.use(Flow(), op, {"x": A()}, cores=2), 'no option "cores"'),
    ],
)
def test_a_mistake_is_named(act, message):
    catalogue = Catalogue()
    operation = catalogue.operation(scale)
    with pytest.raises(PlanningError, match=message):
        act(catalogue, operation)
