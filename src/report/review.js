// Shows the cards of the chosen classes. Right answers show only where one class is chosen as both.
for (const section of document.querySelectorAll(".review")) {
  const [truth, answer] = section.querySelectorAll("select");
  const fits = (choice, value) => choice.value === "" || choice.value === value;
  const show = () => {
    const wantsRight = truth.value !== "" && truth.value === answer.value;
    let shown = 0;
    for (const card of section.querySelectorAll("figure")) {
      const isRight = card.dataset.truth === card.dataset.answer;
      card.hidden = !(fits(truth, card.dataset.truth) && fits(answer, card.dataset.answer) && isRight === wantsRight);
      shown += card.hidden ? 0 : 1;
    }
    section.querySelector("output").value = `${shown} shown`;
  };
  section.addEventListener("change", show);
  section.querySelector(".confusion")?.addEventListener("click", ({ target }) => {
    if (!target.matches("button")) return;
    truth.value = target.dataset.truth;
    answer.value = target.dataset.answer;
    show();
    section.querySelector(".filter").scrollIntoView({ block: "center" });
  });
  show();
}
