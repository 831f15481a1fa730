// Comforts only: without this script, every form's buttons do the same work.
"use strict";

// The second click of a double click may land on the next page, where another button now lies.
addEventListener("click", (event) => event.detail > 1 && event.target.closest("button") && event.preventDefault());

// A page that Back brings from memory may be out of date, or belong to someone who has signed out.
addEventListener("pageshow", (event) => event.persisted && location.reload());

// After a form is sent, its row stays where it was on the screen.
for (const form of document.querySelectorAll("form[data-stay]")) {
  const id = form.dataset.stay;
  const top = () => document.getElementById(id).getBoundingClientRect().top;
  form.addEventListener("submit", () => sessionStorage.setItem(id, top()));
  addEventListener("load", () => {
    const was = sessionStorage.getItem(id);
    sessionStorage.removeItem(id);
    if (was !== null) scrollBy(0, top() - Math.max(was, 0));
  });
}

// Shows the result of a form's values as they change.
for (const form of document.querySelectorAll("form[data-live]")) {
  const regions = form.dataset.live.split(" ").map((id) => document.getElementById(id));
  let pending;

  form.addEventListener("submit", () => pending?.abort());
  form.addEventListener("change", async () => {
    pending?.abort();
    const { signal } = (pending = new AbortController());
    regions.forEach((region) => region.classList.add("stale"));
    try {
      // No button is pressed, so nothing is saved.
      const body = new URLSearchParams(new FormData(form));
      const response = await fetch(form.getAttribute("action"), { method: "POST", body, signal });
      const page = new DOMParser().parseFromString(await response.text(), "text/html");
      const top = form.getBoundingClientRect().top;
      for (const region of regions) {
        region.replaceChildren(...page.getElementById(region.id).childNodes);
        region.classList.remove("stale");
      }
      // On a phone the answer is above the form, which must not move under a finger.
      scrollBy(0, form.getBoundingClientRect().top - top);
      showErrors(form, page);
      history.replaceState(null, "", response.url); // so that a reload keeps the values
    } catch {
      if (signal.aborted) return;
      // The old result must not pass for that of the new values.
      for (const region of regions) {
        region.textContent = ["basis", "picture"].includes(region.id) ? "" : "The result could not be updated.";
        region.classList.remove("stale");
      }
    }
  });
}

function showErrors(form, page) {
  form.querySelectorAll(".error").forEach((note) => note.remove());
  for (const input of form.querySelectorAll(".amount input")) {
    for (const name of ["aria-invalid", "aria-describedby"]) {
      const value = page.getElementById(input.id)?.getAttribute(name);
      if (value) input.setAttribute(name, value);
      else input.removeAttribute(name);
    }
  }
  for (const note of page.querySelectorAll(".field > .error")) {
    document.getElementById(note.id.replace(/-note$/, "")).closest(".field").append(note);
  }
}
