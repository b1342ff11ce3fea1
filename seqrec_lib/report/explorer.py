"""An interactive view of each model's recommendations for one history."""

from html import escape

import ipywidgets
import pandas as pd

from seqrec_lib import Log
from seqrec_lib.models.fusion.ralst import RALST
from seqrec_lib.report.labels import get_label
from seqrec_lib.report.plots import COLOURS
from seqrec_lib.report.subsets import rank_by_popularity

ROLE_BY_LABEL = {"Rules": "rules", "LFM": "long_term", "GRU4Rec": "short_term"}
LIST_LENGTH, MAX_MATCHES, MAX_HISTORY_ITEMS = 8, 30, 8
SHARE_COLOURS = COLOURS["LFM"], COLOURS["GRU4Rec"], "#999999"
STYLE = """<style>
.seqrec-lists { display: grid; grid-template-columns: 1fr 1fr 1fr 1.4fr; gap: 0 1em; line-height: 1.35 }
.seqrec-lists > div { min-width: 0 }
.seqrec-lists ol { margin: 0; padding: 0 0 0 1.6em }
.seqrec-lists li { height: 2.9em; font-size: 0.92em }
.seqrec-lists li > span { display: block; max-height: 2.7em; overflow: hidden }
.seqrec-lists li > span:not(:last-child) { white-space: nowrap; text-overflow: ellipsis }
.seqrec-share { font-size: 0.85em; white-space: nowrap }
.seqrec-share i { display: inline-block; height: 0.8em }
</style>"""


class Explorer:
    """`widget` is the live view, and `render_html` returns a static one. Both escape ids and titles."""

    def __init__(self, model: RALST, log: Log) -> None:
        self.model, self.log = model, log
        popular = log.items[rank_by_popularity(log)]
        self.titles = pd.Series([log.titles.get(item, item) for item in popular], popular, "str")
        self.history = pd.DataFrame({"item": popular[:1]})
        self._is_syncing = False

        self.search = ipywidgets.Text(placeholder="Search titles")
        self.matches = ipywidgets.Select(rows=4)
        self.user = ipywidgets.Text(placeholder=f"A user's id, such as {log.users[0]}")
        self.theta = ipywidgets.FloatSlider(min=0, max=1, step=0.01, description="θ")
        self.auto_theta = ipywidgets.Checkbox(True, description="Let the model choose θ")
        self.view = ipywidgets.HTML()
        actions = {"Add": self.add_item, "Drop last": self.remove_last_item, "Clear": self.clear_history}
        buttons = [ipywidgets.Button(description=name, layout={"width": "97px"}) for name in actions]
        for button, action in zip(buttons, actions.values(), strict=True):
            button.on_click(lambda _, action=action: action())
        self.search.observe(lambda _: self._update_matches(), "value")
        self.user.observe(lambda _: self.select_user(self.user.value), "value")
        self.theta.observe(lambda _: self._override_theta(), "value")
        self.auto_theta.observe(lambda _: self._update_view(), "value")
        history_controls = ipywidgets.VBox([self.search, self.matches, ipywidgets.HBox(buttons)])
        controls = ipywidgets.HBox(
            [history_controls, ipywidgets.VBox([self.user, self.theta, self.auto_theta])]
        )
        self.widget = ipywidgets.VBox([controls, self.view])
        self._update_matches()
        self._update_view()

    def add_item(self) -> None:
        """Append the selected item. It has no rating or time, so the history drops those columns."""
        if self.matches.value is not None:
            self._set_history(pd.DataFrame({"item": [*self.history["item"], self.matches.value]}))

    def remove_last_item(self) -> None:
        self._set_history(self.history.iloc[:-1])

    def clear_history(self) -> None:
        self._set_history(self.history.iloc[:0])

    def select_user(self, user: str) -> None:
        """Load the user's history, with its ratings and times. Ignore an unknown id."""
        if user.strip() in self.log.users:
            index = self.log.users.get_loc(user.strip())
            events = self.log.slice_histories(index, index + 1).to_frame()
            self._set_history(events if self.log.has_timestamps else events.drop(columns="time"))

    def render_html(self) -> str:
        if self.history.empty:
            return "<p>Add an item, or type a user's id.</p>"
        model = self.model if self.auto_theta.value else self.model.with_theta(self.theta.value)
        fused, members = model.explain(self.history, LIST_LENGTH), self.model.members()
        self._is_syncing = True
        self.theta.value = round(fused.attrs["theta"], 2)  # else the browser rounds it and sends a change
        self._is_syncing = False
        lists = {
            name: self._format_titles(members[role].recommend(self.history, LIST_LENGTH)["item"])
            for name, role in ROLE_BY_LABEL.items()
            if role in members
        }
        titles, bars = self._format_titles(fused["item"]), map(_render_share_bar, fused.to_dict("records"))
        lists[f"RA_LST, θ = {fused.attrs['theta']:.2f}"] = list(map(str.__add__, titles, bars))
        columns = "".join(
            f"<div><b>{name}</b><ol>{''.join(f'<li>{row}</li>' for row in rows)}</ol></div>"
            for name, rows in lists.items()
        )
        prefix = f"{len(self.history) - MAX_HISTORY_ITEMS:,} more → " * (
            len(self.history) > MAX_HISTORY_ITEMS
        )
        history = prefix + " → ".join(self._format_titles(self.history["item"].tail(MAX_HISTORY_ITEMS)))
        return (
            f'{STYLE}<div class="tex2jax_ignore mathjax_ignore"><p style="line-height: 1.35">'
            f"<b>History</b> ({escape(get_label(self.log.name))}): {history}</p>"
            f'<div class="seqrec-lists">{columns}</div></div>'
        )

    def _format_titles(self, items: pd.Series) -> list[str]:
        return [f"<span>{escape(title)}</span>" for title in self.titles[items]]

    def _update_matches(self) -> None:
        matches = self.titles[self.titles.str.contains(self.search.value.strip(), case=False, regex=False)]
        self.matches.options = [(title, item) for item, title in matches.head(MAX_MATCHES).items()]
        self.matches.index = 0 if len(matches) else None

    def _override_theta(self) -> None:
        if self._is_syncing:
            return
        if self.auto_theta.value:
            self.auto_theta.value = False  # its observer updates the view
        else:
            self._update_view()

    def _set_history(self, history: pd.DataFrame) -> None:
        self.history = history
        self._update_view()

    def _update_view(self) -> None:
        self.view.value = self.render_html()


def _render_share_bar(row: dict[str, float]) -> str:
    """Return a stacked bar of score shares. Rules and item-kNN count as short-term, as they do in θ."""
    long_term, short_term = row["long_term"], sum(row.get(role, 0) for role in ("short_term", "rules", "knn"))
    shares = long_term, short_term, row.get("correction", 0)
    bar = "".join(
        f'<i style="width: {80 * share:.0f}px; background: {colour}"></i>'
        for share, colour in zip(shares, SHARE_COLOURS, strict=True)
    )
    return f'<span class="seqrec-share">{bar} {long_term:.0%} long, {short_term:.0%} short</span>'
