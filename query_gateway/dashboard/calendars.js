// Gives symbols a trading calendar, without which they have no day's change and are never overdue.

import { call, get, pathOf } from "./api.js";
import { openDialog } from "./dialogs.js";
import { button, h, tell } from "./dom.js";
import { counted } from "./format.js";
import { field, form, Mistake, symbolsField, symbolsIn } from "./forms.js";
import { market, refreshMarket } from "./market.js";

const USUAL = { XNYS: "US stocks", "24/7": "Crypto", "24/5": "Currencies", CMES: "CME futures", XLON: "London", XETR: "Xetra", XTKS: "Tokyo", XHKG: "Hong Kong" };

export const lackingCalendar = () => [...market.rows.values()].filter((row) => row.bars && !row.calendar).map((row) => row.id);

export function setCalendar() {
  const fields = [
    h("p", {}, "A calendar says when a market is open. The day's change, the day's figures in alerts and the mark on an overdue feed go by it."),
    field("Calendar", "calendar", { value: "XNYS", maxLength: 32, hint: Object.entries(USUAL).map((pair) => pair.join(": ")).join(" · ") }),
    symbolsField(null, `The ${counted(lackingCalendar().length, "symbol")} without one`),
  ];
  async function save(typed) {
    if (!typed.calendar) throw new Mistake("calendar", "Type a calendar, such as XNYS.");
    const ids = symbolsIn(typed) ?? lackingCalendar();
    for (const path of ids.map((id) => pathOf("sessions", id))) await call("PUT", path, { ...(await get(path)).profile, calendar: typed.calendar });
    dialog.close();
    tell(`Gave ${counted(ids.length, "symbol")} the calendar ${typed.calendar}.`);
    refreshMarket();
  }
  const dialog = openDialog("Set a calendar", form(fields, "Set", save, button("Cancel", () => dialog.close())));
}
