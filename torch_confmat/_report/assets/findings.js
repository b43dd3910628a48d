// What to fix first: a few plain lines from Python, each a link to the view that shows it.

import { h } from "./dom.js";
import { between, signed } from "./format.js";
import { gapFindings } from "./gaps.js";
import { asNumber } from "./numbers.js";
import { changed, go, NO_SELECTION } from "./view.js";
import { caveat, moveTo, quiet } from "./widgets.js";

export function findingsPanel(shown) {
  const { findings, changes } = shown.result;
  const lines = [...gapFindings(shown), ...changeFinding(changes), ...findings.lines];
  const items = lines.map(({ lead, detail, view, panel }, index) => {
    const change = { ...NO_SELECTION, ...view };
    const onclick = (event) => {
      event.preventDefault();
      go(change);
      if (panel) moveTo(panel);
    };
    const href = `#${new URLSearchParams(changed(shown.view, change))}`;
    return h("li", null, h("a", { id: `finding-${index}`, class: "link", href, onclick }, lead), ` ${detail}`);
  });
  return [
    h("h2", null, "What stands out"),
    items.length > 0 ? h("ul", null, items) : h("p", null, "Nothing, beyond what chance explains."),
    quiet(findings.doubt),
    caveat(shown, {}),
  ];
}

/** Of the first score alone, since one of many would differ by luck. */
function changeFinding(changes) {
  const first = changes?.scores[0];
  if (!first?.interval || !isClearChange(first)) return [];
  const better = asNumber(first.change) > 0 === first.higherIsBetter;
  const detail = `The change is ${signed(first.change)} (95%: ${between(first.interval, signed)}).`;
  return [{ lead: `Its ${first.key} is ${better ? "better" : "worse"} than before.`, detail, panel: "changes" }];
}

export function isClearChange({ interval }) {
  return Boolean(interval) && (asNumber(interval[0]) > 0 || asNumber(interval[1]) < 0);
}
