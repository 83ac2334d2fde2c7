"""Every number of the default that is set by hand and acts on a new scope. docs/default.md gives the reasons.

They are saved with a model, so a later release may change them without changing that model's answers.
"""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Rules:
    """In the order of docs/default.md. Strength is written as the *gain* Kρ, which acts alike for any K classes."""

    # The survey.
    #: A passage is in this share and this number of the rows.
    passage_share: float = 0.15
    passage_rows: int = 15
    #: It has this many words that are this many times rarer in training, and that share this much of their rows.
    passage_words: int = 4
    passage_rarer: float = 10.0
    passage_together: float = 0.9
    #: Its words are those that this share of its rows have. Rows with fewer words of their own are near-copies.
    passage_usual: float = 0.8
    passage_own_words: int = 3
    #: A near-copy has this cosine with a message of at least this many features.
    copy_cosine: float = 0.8
    copy_features: int = 3
    #: All the copies of a message weigh as this many rows, for this many of the most copied messages.
    copy_rows: float = 3.0
    copy_messages: int = 50
    #: From this many rows on, a large training set is thinned to the scope's size before novelty is measured.
    novelty_rows: int = 50

    # The couplings.
    #: Flat logits are sharpened up to the first confidence. Another model's are softened down to the second.
    least_confidence: float = 0.5
    most_outside_confidence: float = 0.9
    #: A word's value goes with this power of its relevance, for which its class mix is shrunk by this many rows.
    relevance_power: float = 0.6
    relevance_rows: float = 4.0
    #: The coupling of a large category, per unit of sharpening up to the second number; and the rows that have half.
    category_gain: float = 1.5
    category_sharpening: float = 4.0
    category_rows: float = 10.0
    #: The level at which a column's categories must differ in their flat probabilities.
    category_level: float = 0.01

    # The strength.
    #: The gain on a familiar scope, and on hard answers, which the other rows must be able to outvote.
    base_gain: float = 1.5
    answers_gain: float = 7.5
    #: A scope of this many rows has half of either, and its class mix is half believed.
    few_rows: float = 30.0
    #: The rows of a wholly new scope that add one to the gain, and the most that any gain can be.
    rows_per_gain: float = 200.0
    most_gain: float = 18.0
    #: A scope of this novelty is half new. For another model, whose training is unknown, each is this new.
    half_novelty: float = 0.06
    outside_newness: float = 0.2
    #: Couplings of less agreement than this get less than the whole gain.
    full_agreement: float = 0.6
    #: The factor on the gain where the class mix is given.
    given_mix_boost: float = 1.5

    # The offsets.
    #: Mean probabilities this far from the usual ones are as likely a new class mix as the flat model's bias.
    half_departure: float = 0.5
    #: The share of the log of the scope's own mix that joins the logits. Each class has this much of 1/K to spare.
    own_mix: float = 1.0
    spare_share: float = 0.1
    #: How much of the flat model's apparent bias the strongest coupling takes out.
    debias: float = 2.4
    #: Training's mix is missed by this much for each logit that it would take.
    steady_slack: float = 1 / 3
    #: This many known labels halve those three terms.
    halving_labels: float = 50.0
    #: The rounds of the search, the first of them in which the mix may move, and the share of each step that is taken.
    search_rounds: int = 10
    moving_rounds: int = 7
    search_damping: float = 0.8

    # The checks on the solver's answer.
    #: If its class mix is this far from the intended one, the strength is halved, at most this many times.
    most_tipped: float = 0.05
    most_halvings: int = 2
    #: The share of the labels that may change.
    most_changed: float = 0.4
    #: The least correlation between another model's logits for a row, and for the rows that share its features.
    least_likeness: float = 0.25

    # Held-out scopes.
    #: The candidates with their prior probabilities: each boost, and each (steady, free) of `Approach`.
    boosts: tuple[tuple[float, float], ...] = ((0.0, 0.1), (0.5, 0.25), (1.0, 0.45), (2.0, 0.2))
    mixes: tuple[tuple[float, float, float], ...] = ((0.0, 1.0, 0.6), (0.0, 0.0, 0.2), (1.0, 0.0, 0.2))
    #: A scope multiplies a candidate's probability by (1 − macro-F1 + the second number) to minus this power.
    evidence_power: float = 20.0
    loss_floor: float = 0.05
    #: A scope of this many rows counts half.
    evidence_rows: float = 50.0
    #: Where the held-out scopes' mixes drift this far, training's mix says nothing of the next one.
    most_drift: float = 0.2
    #: In calibrating, each scope counts as this many rows, since its rows err together.
    calibrating_rows: float = 6.0

    # Measurements.
    #: Centres are learned from at least this many rows, and this many for each class; for at most this many classes.
    centre_rows: int = 30
    rows_per_centre: int = 3
    most_centres: int = 100
    #: A scope with fewer measured rows is left flat.
    fewest_points: int = 5
    #: With one training scope, a scope has moved if its mean is this many deviations of χ² away, once the class mix
    #: has been allowed the second share of its greatest variance.
    moved_deviations: float = 5.0
    usual_mixing: float = 0.1
    #: The share of B and Λ that is alike in all directions, and the least that either has.
    alike_share: float = 0.5
    least_variance: float = 0.05
    #: With one training scope, a class's own move is taken to have this share of the shift's variance.
    own_move: float = 0.5
    #: No class is expected to have less than this much of its usual share.
    least_share: float = 0.1
    #: The Dirichlet prior weighs as steadiness / the first number of the scope's rows, or of at least the second.
    mix_rows: float = 12.0
    steady_rows: int = 50
    #: The flat model takes the classes as equal. Training's mix counts half beside that at this steadiness.
    half_steadiness: float = 200.0
    #: The steadiness of a class mix that the user gave.
    given_steadiness: float = 300.0
    #: In the first look, a scope counts as at most this many rows, and a steady mix has these log-odds.
    look_rows: float = 12.0
    steady_odds: float = 2.0
    #: The steadiness of a free mix in that look, and in the network if the look finds one.
    free_steadiness: float = 0.5
    loose_steadiness: float = 5.0
    #: A row has this many neighbours, itself included, but only one for each few rows of an average class.
    neighbours: int = 6
    rows_per_neighbour: int = 3
    #: They are sought among at most this many rows.
    landmarks: int = 1500
    #: The scope's variance is brought to training's, by at most this factor; and half as far with this many rows.
    most_rescale: float = 9.0
    rescale_rows: float = 10.0
    #: The share of the way to the shape of training's covariance.
    shape_share: float = 0.3
    #: Training's centres give their opinion as if each class moved by this many times Λ.
    prior_widening: float = 2.0
    #: The chance that their opinion, or the flat model's, means nothing for a row.
    opinion_doubt: float = 0.03
    #: Known rows that show this many times Λ overrule it, and what held-out scopes said of the classes' own moves.
    surprising_moves: float = 3.0
    #: The least weight of another model's scores.
    outside_weight: float = 0.5
    #: With no training rows: the `Way`, the temperature, and the marginals' mean doubt that rules clusters out.
    untrained_way: tuple[float, ...] = (1.0, 1.0, 0.35, 0.5, 0.1, 0.75, 1.0)
    untrained_temperature: float = 10.0
    most_overlap: float = 0.05
    #: A scope's dissent from the flat model is at least this, and the second share of it is spread over the classes.
    least_dissent: float = 0.01
    blended_dissent: float = 0.3

    # Known labels.
    #: The prior variance of the change in a feature's weight, and the training rows that halve it.
    known_variance: float = 10.0
    known_halving_rows: float = 40.0
    #: That of a row's logit through its spelling, and through its embedding.
    meaning_variance: float = 20.0
    #: That through the scope's topics, as this many of its rows show them: for a trained class, and for a new one.
    known_sample: int = 2000
    topic_variance: float = 3.0
    new_topic_variance: float = 20.0
    #: A known row of a new class counts as this many, since it must stand for all that training lacked.
    new_class_rows: float = 2.0
    #: Beside a new class, the flat model's surest rows stand in for the other classes until this many are known.
    stand_in_rows: float = 10.0
    #: The variance of a new class's intercept, and of the factor on the flat logits; and the least factor.
    new_intercept_variance: float = 20.0
    trust_variance: float = 0.1
    least_trust: float = 0.1
    #: The least and the most variance of the change in an intercept.
    known_intercept_variances: tuple[float, float] = (0.1, 10.0)

    # Names alone.
    #: Logits for each unit of an embedding's cosine with a name, and what that of their spellings counts beside it.
    name_sharpness: float = 20.0
    name_spelling: float = 0.6
    #: The share of the logits' spread that the scope's own rows decide: against names, and against a zero-shot model.
    name_feedback: float = 0.7
    zero_shot_feedback: float = 0.5
    feedback_rounds: int = 2
    #: What their words count there, beside their embeddings.
    feedback_words: float = 4.0
    #: The share of each class's mean logit that is taken for the bias of its name.
    name_bias: float = 0.5
    #: The confidence to which the logits are brought.
    name_confidence: float = 0.5
    #: The factor on the gain. The rows have informed each other once already.
    name_boost: float = 0.3

    # Another model's answers.
    #: The share of hard answers that are taken to be right. The guess counts as this many known labels, which are
    #: often the rows most in doubt, and so lower it only to the third number.
    assumed_accuracy: float = 0.9
    assumed_rows: float = 5.0
    least_accuracy: float = 0.7
    #: A probability of exactly zero counts as this many times less than the smallest that is not.
    zero_ratio: float = 3.0

    # Tags.
    #: The gain of every tag, unless that passes the second, or couples a row with itself by more than the third.
    tag_gain: float = 0.6
    most_tag_gain: float = 1.8
    most_self_coupling: float = 1.99
    #: For measurements: the gain, and the neighbours of a row.
    tag_neighbour_gain: float = 1.5
    tag_neighbours: int = 8
    #: For known labels: the prior variance of the change in a weight, and in a tag's intercept.
    known_tag_variances: tuple[float, float] = (4.0, 0.5)
    #: How far the log-odds of a tag's share lies from the expected one, until held-out scopes say more.
    tag_scatter: float = 0.5

    # Health. docs/health.md gives the reasons. Odds of error are moved in logits.
    #: The guess that doubt has no bias counts as this many held-out scopes.
    unbiased_scopes: float = 1.0
    #: The logits added for each logit by which a scope's doubt exceeds every held-out scope's, and for its novelty.
    doubt_rise: float = 0.8
    novelty_rise: float = 1.0
    #: Those taken off since the final model learned from more rows than the ones that were tried.
    fuller_training: float = 0.08
    #: The share of the errors that fall on any row alike, however confident, such as those of wrong labels.
    blind_errors: float = 0.05
    #: How far a scope's error e lies from the expected, in units of √(e(1 − e)), with words and with measurements. It
    #: counts as this many held-out scopes; and with none it is the last number.
    scatter: float = 0.15
    measured_scatter: float = 0.2
    scatter_scopes: float = 3.0
    untried_scatter: float = 0.2
    #: Measurements whose median shift is this many deviations within a class have a novelty of one half. If nothing was
    #: held out, and they are not adapted to, a novelty of one costs the second share of the way to guessing.
    half_shift: float = 0.25
    shift_cost: float = 0.4
    #: With a mixture, this share of the expected error comes from the labels that it overturned, and its own doubt.
    overturned_weight: float = 0.8
    #: With nothing to stand on, the interval reaches this share of the way to the error of guessing. It reaches all
    #: the way for a scope whose novelty is the second number above any held-out scope's.
    untested_reach: float = 0.5
    wholly_strange: float = 0.5
    #: A row that another model left unanswered keeps this share of its confidence above guessing.
    unanswered_trust: float = 0.2
    #: For the class mix, each row is allowed to be wrong this many times as often as its doubt says.
    mix_doubt: float = 3.0

    # Alerts.
    #: A scope stands out if it is this many times as far from training as any held-out scope was.
    alert_beyond: float = 1.5
    #: However alike the held-out scopes were, a novelty or a departure under these is ordinary.
    ordinary_novelty: float = 0.2
    ordinary_departure: float = 0.3
    #: With none held out, a scope is expected to be new, and only this much novelty stands out. The second always does.
    untried_novelty: float = 0.35
    always_novel: float = 0.5
    #: A median shift of measurements under this many deviations within a class is ordinary.
    ordinary_shift: float = 0.5
    #: An expected error stands out if it is this much above that of every held-out scope.
    ordinary_rise: float = 0.1

    # Rows that fit no class.
    #: A row's score counts as this much likeness, beside the scores of this many neighbours.
    unfamiliar_own: float = 1.5
    unfamiliar_neighbours: int = 20
    #: The chance that an average row is of no class: in a scope with no group, and in one that has any.
    unfamiliar_shares: tuple[float, float] = (0.02, 0.15)
    #: Groups are sought in a scope of this many rows, if it has this many doubtful words, so much rarer in training;
    group_scope_rows: int = 40
    group_words: int = 3
    group_rarer: float = 8.0
    #: or if such words are this share of all that its rows share;
    group_word_share: float = 0.06
    #: or if its doubt has risen by this many logits, plus this many over the root of its rows;
    group_rise: float = 0.45
    group_noise: float = 2.0
    #: or if this share of its measurements lie this many times as far from a class, squared, as the median row.
    far_share: float = 0.1
    far_distance: float = 4.0
    #: or if one cut explains this share of a class's variance along its longest axis. In a normal cloud it is 0.64.
    split_share: float = 0.85
    #: They start from this share of the rows, are one at this cosine, and have at least this many rows and this share.
    group_seeds: float = 0.15
    group_cosine: float = 0.3
    group_rows: int = 8
    group_share: float = 0.03

    def places_centres(self, n_rows: int, n_classes: int) -> bool:
        """Whether these rows are enough to learn where each class lies."""
        return n_classes <= self.most_centres and n_rows >= max(self.centre_rows, self.rows_per_centre * n_classes)
