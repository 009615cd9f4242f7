/** Wavy lines under the code that problems point at. */

import { StateEffect, StateField } from "@codemirror/state";
import { Decoration, type DecorationSet, EditorView } from "@codemirror/view";
import type { Cell } from "@jupyterlab/cells";

import { offsetOf } from "./navigate";
import type { Problem } from "./problems";

const replace = StateEffect.define<DecorationSet>();

const underlines = StateField.define<DecorationSet>({
  create: () => Decoration.none,
  update: (marks, { effects, changes }) =>
    effects.find((effect) => effect.is(replace))?.value ?? marks.map(changes),
  provide: (field) => EditorView.decorations.from(field),
});

export function underline(cell: Cell, problems: Problem[]): void {
  const view = (cell.editor as { editor?: unknown } | null)?.editor;
  if (!(view instanceof EditorView)) {
    return;
  }
  const source = view.state.doc.toString();
  const marks = problems.flatMap((problem) => {
    if (!problem.line || problem.cell?.source !== source) {
      return [];
    }
    const from = offsetOf(source, problem);
    const word = /^([\p{L}\p{N}_]+!?|\S)/u.exec(source.slice(from))?.[0];
    const mark = Decoration.mark({ class: `kale-Underline kale-is-${problem.severity}` });
    return word ? [mark.range(from, from + word.length)] : [];
  });
  const present = view.state.field(underlines, false);
  if (marks.length === 0 && !present?.size) {
    return;
  }
  if (!present) {
    view.dispatch({ effects: StateEffect.appendConfig.of(underlines) });
  }
  view.dispatch({ effects: replace.of(Decoration.set(marks, true)) });
}
