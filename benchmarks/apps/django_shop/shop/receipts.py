"""The work itself, which is the same for every system."""

import os

from django.core import mail
from django.template.loader import render_to_string
from django.urls import reverse
from django.utils import translation

from shop.models import Order

_DONE = os.open(os.environ["DONE"], os.O_WRONLY | os.O_APPEND | os.O_CREAT)


def send_receipt(order_id=1):
    order = Order.objects.select_related("customer").get(pk=order_id)
    lines = list(order.lines.select_related("product").order_by("pk"))
    values = {
        "order": order,
        "lines": lines,
        "total": sum(line.total for line in lines),
        "link": reverse("order", args=[order.pk]),
    }
    with translation.override(order.customer.language):
        text, html = (render_to_string(f"shop/receipt.{kind}", values) for kind in ("txt", "html"))
    mail.send_mail(
        f"Order {order.pk}", text, "shop@example.com", [order.customer.email], html_message=html
    )
    mail.outbox.clear()
    os.write(_DONE, b".")
