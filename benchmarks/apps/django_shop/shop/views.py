from django.contrib.auth.mixins import LoginRequiredMixin
from django.views import generic

from shop.models import Order, Product


class OrderView(LoginRequiredMixin, generic.DetailView):
    model = Order


class ProductList(generic.ListView):
    model = Product


class ProductView(generic.DetailView):
    model = Product
